/** What the verifier reports. */

export interface Verification {
  /** Nothing failed, which a well-made forgery achieves too. */
  ok: boolean;
  /** It is `ok`, and a key, witness or root that you trust vouches for it. */
  verified: boolean;
  /** How much the proof shows: every member, only the roots, or one member. */
  profile: "full" | "attested" | "inclusion" | null;
  episode_root_hash: string | null;
  recomputed: string[];
  /** What the keys and roots that you trust say. */
  vouched: string[];
  not_checked: string[];
  failures: string[];
  /** How many audit records a trusted key signed. With none, no segment's speaker is covered. */
  signed_audit_records: number;
}

export function emptyReport(): Verification {
  return {
    ok: false,
    verified: false,
    profile: null,
    episode_root_hash: null,
    recomputed: [],
    vouched: [],
    not_checked: [],
    failures: [],
    signed_audit_records: 0,
  };
}
