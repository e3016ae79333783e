"""What an operator can ask for, with or without a running daemon."""
