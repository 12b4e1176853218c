apiVersion: v2
name: shop
description: A small microservice application for fault injection
version: 0.1.0
