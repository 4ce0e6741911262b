"""What a profile runs on: its settings, the sources that `--data` holds, and their banks."""

__all__: list[str] = []
