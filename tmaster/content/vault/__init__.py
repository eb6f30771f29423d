"""Vault, for pillars and for minions.

The master's own token reads no secret. It only issues credentials with one minion's policies, as under saltext.vault:
to the minion itself through the runners, and to the master while it renders for that minion. So Vault decides what a
pillar can hold. Secrets pass through, and none is kept.

- `policies` fills the site's patterns from a minion's grains and pillar.
- `issuer` makes tokens, AppRoles and their entities.
- `session` owns the connection and the master's login, and keeps each minion's token while it lasts.
- `service` replaces the session at a reload, and answers workers.
"""
