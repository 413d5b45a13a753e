import type { FastifyBaseLogger } from 'fastify';
import type { Needs } from './gateway.js';

export async function deliverOutbound(_needs: Needs, _log: FastifyBaseLogger): Promise<void> {}
