/** The base of all errors. The classes that extend it are generated from the service's own. */

export interface ErrorFields {
  code?: string | undefined;
  rule?: string | null | undefined;
  intent_id?: string | null | undefined;
  episode_id?: string | null | undefined;
  details?: Record<string, unknown> | null | undefined;
  retry_after_seconds?: number | null | undefined;
}

export class IntentlogError extends Error {
  static readonly code: string = "error";
  /** The codes of every class that this one is a kind of. `UnknownEpisode` has two parents. */
  static readonly kinds: readonly string[] = [];

  /** Stable, unlike the message. */
  readonly code: string;
  /** The ASTP rule behind a refusal. */
  readonly rule: string | null;
  readonly intent_id: string | null;
  readonly episode_id: string | null;
  readonly details: Record<string, unknown> | null;
  /** How long the service, or a proxy, asked us to wait. */
  readonly retry_after_seconds: number | null;

  constructor(message: string, fields: ErrorFields = {}) {
    super(message);
    this.name = new.target.name;
    this.code = fields.code ?? new.target.code;
    this.rule = fields.rule ?? null;
    this.intent_id = fields.intent_id ?? null;
    this.episode_id = fields.episode_id ?? null;
    this.details = fields.details ?? null;
    this.retry_after_seconds = fields.retry_after_seconds ?? null;
  }

  static override [Symbol.hasInstance](this: typeof IntentlogError, value: unknown): boolean {
    const inherits = (kind: typeof IntentlogError) =>
      Object.prototype.isPrototypeOf.call(kind.prototype, value as object);
    // biome-ignore-start lint/complexity/noThisInStatic: it is the class after `instanceof`.
    return (
      inherits(this) ||
      (inherits(IntentlogError) &&
        Object.hasOwn(this, "code") &&
        ((value as Error).constructor as typeof IntentlogError).kinds.includes(this.code))
    );
    // biome-ignore-end lint/complexity/noThisInStatic: as above.
  }
}
