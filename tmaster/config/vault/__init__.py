"""Vault and OpenBao: the options of saltext.vault, and a blocking client.

The client lies this low because the configuration may itself hold `sdb://` references to Vault. `content/vault` runs
it in threads, and `worker/` uses `kv` over the master's connection.
"""
