"""Make a collection match a folder of files."""
