"""Refusing a job that cannot fit, before it allocates."""

# Smaller requests are not worth asking the system about.
SURELY_FITS = 2**28


def require_memory(size: float, job: str, advice: str) -> None:
    if size <= SURELY_FITS:
        return
    import psutil

    available = psutil.virtual_memory().available
    if size > available:
        raise MemoryError(f"{job} needs about {size / 1e9:.1f} GB, and {available / 1e9:.1f} GB is free. {advice}")
