"""Find a TLS failure under whatever a driver has wrapped it in."""

import ssl


def tls_trouble(error: BaseException | None) -> str | None:
    """Say why TLS failed, if that is what `error` comes from. OpenSSL's words hold no secret."""
    while error is not None:
        # A driver's own subclass of these errors lacks their fields, and has the real one under it.
        if isinstance(error, ssl.SSLError):
            if why := getattr(error, "verify_message", None):
                return f"its TLS certificate is not trusted: {why.rstrip('.')}"
            if why := getattr(error, "reason", None):
                return f"TLS failed: {why}"
        error = error.__cause__ or error.__context__
    return None
