apiVersion: v2
name: fabricprobe
description: Judge each GPU node, test the RDMA fabric between nodes, and check a pod before its job starts
version: 1.0.0
kubeVersion: ">=1.29.0-0"
