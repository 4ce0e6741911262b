"""What each `tta` command does with its arguments. One is imported only when it runs."""
