"""Images in and labels out, with no bank."""
