"""Files, text, progress and threads: nothing here knows about video."""
