"""What all jobs share: running, timing and reporting."""
