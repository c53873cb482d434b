"""The functions that `import calib` offers: the jobs' work on tables, in this process."""
