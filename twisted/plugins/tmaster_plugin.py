from twisted.application.service import ServiceMaker

# Twisted caches plugins by this variable's name: renaming it strands installed copies.
tmaster = ServiceMaker("tmaster", "tmaster.services", "A Salt master.", "tmaster")
