"""Filling a prediction folder: each case's files, then the table and the report."""
