apiVersion: v2
name: gpuwfq
description: Makes GPU nodes that run both training and inference obey one policy
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [gpu, qos, nri]
