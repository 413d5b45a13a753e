name: shop
base:
  debian: [postgresql]
memoryMib: 512
