"""Find a TLS failure under whatever a driver has wrapped it in."""

import ssl


def tls_trouble(error: BaseException | None) -> str | None:
    """Say why TLS failed, if that is what `error` comes from. OpenSSL's words hold no secret."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its TLS certificate is not trusted: {error.verify_message.rstrip('.')}"
        if isinstance(error, ssl.SSLError) and getattr(error, "reason", None):
            return f"TLS failed: {error.reason}"
        error = error.__cause__ or error.__context__
    return None
