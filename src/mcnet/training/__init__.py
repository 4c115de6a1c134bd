"""One loop for every method: sampling, augmentation, precision, schedules, checkpoints and ranks."""
