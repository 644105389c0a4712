"""The container's health check: `python ready.py PORT` exits with 0 if the service is ready."""

import http.client
import sys

connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=4)
connection.request("GET", "/health/ready")
sys.exit(connection.getresponse().status != 200)
