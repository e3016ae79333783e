"""The main loop: polling, deciding what runs, and recording what came of it."""
