"""Files and pillar, as the reactor sees them, and the processes that render and fetch them.

From the top: `module_sync`, `pillar`, `fileserver`, `git`, `pool`. Each may import those after it, and `fleet`,
`worker`, `storage`, `runtime`, `config` and `sansio`.
"""
