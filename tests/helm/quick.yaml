# The waits that would make up most of a test's time. test_upgrade.py runs with the real ones.
rolloutSeconds: 0
etcd: { minReadySeconds: 0 }
# The tests start their backups themselves.
backup: { schedule: "0 0 29 2 *" }
