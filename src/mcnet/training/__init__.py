"""One loop for every method: the step, optimisers, schedules, checkpoints and the run's folder."""
