"""What a minion or a tool can ask for: `requests/` on the request port, and the native `runners/` and `wheel/`.

A handler gets a proven caller and a parsed request. It imports `automation/`, `access/` and all below.
"""
