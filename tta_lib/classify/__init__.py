"""Images in and labels out, with no bank."""

__all__: list[str] = []
