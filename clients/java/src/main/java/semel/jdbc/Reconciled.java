package semel.jdbc;

import java.util.List;
import java.util.Map;

/**
 * What became of each abandoned record, by its id.
 *
 * @param committed the records that had a receipt
 * @param freed the records that can never get one
 * @param left the records that this pass could not resolve, each with the reason
 */
public record Reconciled(List<String> committed, List<String> freed, Map<String, String> left) {}
