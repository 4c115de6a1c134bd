"""Devices, precision, ranks, graph capture and progress."""
