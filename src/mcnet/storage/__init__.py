"""Atomic writes, who owns a folder, and the version and upgrade of each stored file."""
