"""Arrays, validation, results, errors, the iteration driver and the thread pool."""
