apiVersion: 1
providers:
  - name: nextpick
    type: file
    options: {path: /etc/grafana/dashboards}
