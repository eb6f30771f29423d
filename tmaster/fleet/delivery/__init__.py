"""From an authorized job to the publish ports. It knows keys and presence, and no operator, command or transport.

    dispatch     refuses the job, or has it recorded and passes it on
    held         keeps a job for minions that are away
    latecomers   keeps one for minions that are reconnecting; `attendance` remembers whom to expect
    publisher    the one queue: waits for a rotation, and leaves out revoked minions (`narrowing`)
    transmitter  numbers, seals and signs it, and hands it to each publish port

In a cluster the database lies between the last two. Beside that way, `probe` asks minions for a sign of life, `resend`
repeats what a rotation has cost a minion, `roll_call` finds out who the anonymous subscribers are, and `proxies` knows
who hears the jobs of a deltaproxy's devices.
"""
