# The site and the API, beside Dagster's chart. Publish the service through a proxy with TLS. See docs/operations.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: dataset-site}
spec:
  replicas: 1
  selector:
    matchLabels: {app: dataset-site}
  template:
    metadata:
      labels: {app: dataset-site}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      containers:
        - name: site
          image: registry.example.com/datasets:1
          args: [dsp, serve, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef: {name: dataset-platform}
            - secretRef: {name: dataset-site, optional: true} # DSP_DAGSTER_URL and DSP_PROXY_SECRET
          ports: [{containerPort: 8000}]
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata: {name: dataset-site}
spec:
  selector: {app: dataset-site}
  ports: [{port: 8000}]
