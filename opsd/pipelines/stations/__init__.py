"""Quality-controlled, gap-filled hourly station series."""
