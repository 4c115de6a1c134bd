"""Settings, presets, and resolving them once. Nothing here imports torch."""
