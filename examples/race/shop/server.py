"""The shop's dev server. It reads its query anew for each request."""

import json
import subprocess
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

STARTED = time.time()


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        command = ["psql", "-U", "postgres", "-At", "-f", "total.sql", "-c", "select pg_postmaster_start_time()"]
        total, database = subprocess.check_output(command, text=True).splitlines()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"total": int(total), "started": [STARTED, database]}).encode())


HTTPServer(("127.0.0.1", 3000), Shop).serve_forever()
