"""Custom modules: the execution modules, runners, external pillars and so on that a site has written for Salt.

A lookup goes through these in order:

- `finding` lists the files of a kind, and judges by their text which need Salt itself.
- `loading` runs one file with Salt's dunders, and names it as its `__virtual__` says.
- `modules` is the entry. It keeps what is loaded for one render or call, and chooses between this process and Salt.
- `helper` stands in for a function that runs in the Salt helper.

`master_grains` gives `__grains__` where no minion is meant. This package imports nothing of `render`.
"""
