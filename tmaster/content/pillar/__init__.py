"""Pillar on the reactor's side: who is asking, with which grains. Workers compile it (`tmaster.worker`)."""
