"""Other tools' result files, one module for each format."""
