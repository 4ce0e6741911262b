"""From a name to a backbone: open_clip's, transformers' and the pocket ones, and their prompts."""
