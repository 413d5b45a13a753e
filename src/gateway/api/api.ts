import type { FastifyInstance } from 'fastify';
import type { Needs } from '../gateway.js';

export function serveApi(_app: FastifyInstance, _needs: Needs): void | Promise<void> {}
