"""One class for each kind of task: what it reads, and the job that makes its result."""
