"""What `stoker run` starts inside a job: watching, recording, profiling and seeding."""
