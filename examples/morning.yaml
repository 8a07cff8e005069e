# A shop's staging cluster, asleep for the night: 45 pods of Java services on two nodes.
#
# It is made up, and was built to show a stampede: hours unpaced, under ten minutes at five pods a minute, and
# sooner with rampmeter. It is no measurement. Try: rampmeter plan -f examples/morning.yaml
---
apiVersion: v1
kind: Node
metadata: {name: worker-a}
status:
  allocatable: {cpu: 3920m, memory: 29Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata: {name: worker-b}
status:
  allocatable: {cpu: 3920m, memory: 29Gi, pods: "110"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  namespace: shop
  annotations: {downscaler/original-replicas: "5"}
spec:
  replicas: 0
  selector: {matchLabels: {app: gateway}}
  template:
    metadata:
      labels: {app: gateway}
      annotations: {rampmeter.dev/startup-cpu: 40s}
    spec:
      containers:
        - name: app
          image: shop.example/gateway:1
          resources: {requests: {cpu: 100m, memory: 1024Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: accounts
  namespace: shop
  annotations: {downscaler/original-replicas: "5"}
spec:
  replicas: 0
  selector: {matchLabels: {app: accounts}}
  template:
    metadata:
      labels: {app: accounts}
      annotations: {rampmeter.dev/startup-cpu: 45s}
    spec:
      containers:
        - name: app
          image: shop.example/accounts:1
          resources: {requests: {cpu: 100m, memory: 1024Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalogue
  namespace: shop
  annotations: {downscaler/original-replicas: "5"}
spec:
  replicas: 0
  selector: {matchLabels: {app: catalogue}}
  template:
    metadata:
      labels: {app: catalogue}
      annotations: {rampmeter.dev/startup-cpu: 50s}
    spec:
      containers:
        - name: app
          image: shop.example/catalogue:1
          resources: {requests: {cpu: 100m, memory: 1536Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
  namespace: shop
  annotations: {downscaler/original-replicas: "5"}
spec:
  replicas: 0
  selector: {matchLabels: {app: search}}
  template:
    metadata:
      labels: {app: search}
      annotations: {rampmeter.dev/startup-cpu: 60s}
    spec:
      containers:
        - name: app
          image: shop.example/search:1
          resources: {requests: {cpu: 100m, memory: 2048Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: basket
  namespace: shop
  annotations: {downscaler/original-replicas: "5"}
spec:
  replicas: 0
  selector: {matchLabels: {app: basket}}
  template:
    metadata:
      labels: {app: basket}
      annotations: {rampmeter.dev/startup-cpu: 40s}
    spec:
      containers:
        - name: app
          image: shop.example/basket:1
          resources: {requests: {cpu: 100m, memory: 1024Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
  annotations: {downscaler/original-replicas: "4"}
spec:
  replicas: 0
  selector: {matchLabels: {app: checkout}}
  template:
    metadata:
      labels: {app: checkout}
      annotations: {rampmeter.dev/startup-cpu: 50s}
    spec:
      containers:
        - name: app
          image: shop.example/checkout:1
          resources: {requests: {cpu: 100m, memory: 1024Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: payments
  namespace: shop
  annotations: {downscaler/original-replicas: "4"}
spec:
  replicas: 0
  selector: {matchLabels: {app: payments}}
  template:
    metadata:
      labels: {app: payments}
      annotations: {rampmeter.dev/startup-cpu: 45s}
    spec:
      containers:
        - name: app
          image: shop.example/payments:1
          resources: {requests: {cpu: 100m, memory: 1024Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
  namespace: shop
  annotations: {downscaler/original-replicas: "4"}
spec:
  replicas: 0
  selector: {matchLabels: {app: orders}}
  template:
    metadata:
      labels: {app: orders}
      annotations: {rampmeter.dev/startup-cpu: 55s}
    spec:
      containers:
        - name: app
          image: shop.example/orders:1
          resources: {requests: {cpu: 100m, memory: 1536Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shipping
  namespace: shop
  annotations: {downscaler/original-replicas: "4"}
spec:
  replicas: 0
  selector: {matchLabels: {app: shipping}}
  template:
    metadata:
      labels: {app: shipping}
      annotations: {rampmeter.dev/startup-cpu: 40s}
    spec:
      containers:
        - name: app
          image: shop.example/shipping:1
          resources: {requests: {cpu: 100m, memory: 1024Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pricing
  namespace: shop
  annotations: {downscaler/original-replicas: "4"}
spec:
  replicas: 0
  selector: {matchLabels: {app: pricing}}
  template:
    metadata:
      labels: {app: pricing}
      annotations: {rampmeter.dev/startup-cpu: 45s}
    spec:
      containers:
        - name: app
          image: shop.example/pricing:1
          resources: {requests: {cpu: 100m, memory: 1024Mi}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /live, port: 8080}, initialDelaySeconds: 60}
