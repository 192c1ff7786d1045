from headers import with_defaults


def compose(to, subject, reply_to=None):
    """The headers of one outgoing message."""
    extra = {"To": to, "Subject": subject}
    if reply_to:
        extra["Reply-To"] = reply_to
    return with_defaults(extra)
