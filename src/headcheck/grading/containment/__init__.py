"""What runs in a submission's own process.

`proctor` enters the `sandbox`, and watches for `ready_made` code, `tampering` and `copying`.
"""
