# CronJob billing → postgres
kind: CronJob
apiVersion: batch/v1
metadata: {name: billing}
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          initContainers:
            - name: wait-for-database
              image: registry.lab.test/library/postgres:15
              command: [sh, -c, "until pg_isready --quiet --host postgres; do sleep 2; done"]
          containers:
            - name: billing
              image: registry.lab.test/library/postgres:15
              command: [psql, --host, postgres, --username, app, postgres, --command]
              args: [INSERT INTO invoices (total) SELECT sum(total) FROM orders]
              env: [{name: PGPASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}]
