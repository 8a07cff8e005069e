apiVersion: v2
name: rampmeter
description: Starts pods as fast as their node can finish them
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
