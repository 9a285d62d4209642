/** Verify a proof from the document alone, and report exactly what was checked. */

import { checkAnchors } from "./anchors.js";
import { Malformed } from "./encoding.js";
import { checkInclusion } from "./inclusion.js";
import { checkRecord } from "./record.js";
import { emptyReport, type Verification } from "./report.js";
import { INCLUSION_FORMAT, InclusionProof, parse, RECORD_FORMAT, RecordProof } from "./schema.js";
import { Trust, type TrustOptions } from "./trust.js";

export type { TrustOptions, Verification };

/**
 * Check a proof of record or an inclusion proof, given as parsed JSON. A malformed one fails, and
 * does not throw. With nothing to trust it can be `ok`, as any forgery can, and is never `verified`.
 */
export function verifyProof(document: unknown, options: TrustOptions = {}): Verification {
  const trust = new Trust(options);
  const report = emptyReport();
  try {
    check(document, trust, report);
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
    report.failures.push(`not a well-formed proof of record: ${error.message}`);
  }
  report.ok = report.failures.length === 0;
  report.verified = report.ok && !trust.isEmpty;
  if (!report.ok) report.signed_audit_records = 0;
  return report;
}

function check(document: unknown, trust: Trust, report: Verification): void {
  const format = (document as { format?: unknown } | null)?.format;
  let proof: RecordProof | InclusionProof;
  if (format === RECORD_FORMAT) {
    proof = parse(RecordProof, document);
    checkRecord(proof, report);
  } else if (format === INCLUSION_FORMAT) {
    proof = parse(InclusionProof, document);
    checkInclusion(proof, report);
  } else {
    report.failures.push(
      `nothing was checked: this verifier reads ${RECORD_FORMAT} and ${INCLUSION_FORMAT}, as ` +
        "parsed JSON. Use `intentlog verify` for a chain proof, a bundle or a receipt",
    );
    return;
  }
  trust.check(proof, report);
  checkAnchors(proof, report);
}
