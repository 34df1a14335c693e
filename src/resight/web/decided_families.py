"""Apply decisions to a stored `duplicates` result, without repeating the search."""

from collections import defaultdict
from pathlib import Path

from resight.records import Decision
from resight.store.decision_policy import KEPT_FILE_REASON, DecisionPolicy, Protection
from resight.web.stored_results import JsonObject


def apply_to_family(policy: DecisionPolicy, family: JsonObject) -> JsonObject:
    """Return `family` with each member's "not a duplicate" decision against the first member."""
    first_sha256 = family["members"][0]["sha256"]
    members = [
        _attach_decision(member, policy.find_distinct_decision(first_sha256, member["sha256"]))
        for member in family["members"]
    ]
    return family | {"members": members, "reviewed": _has_decisions(members)}


def apply_to_group(policy: DecisionPolicy, group: JsonObject) -> list[JsonObject]:
    """Return `group` with its keeper, decisions and spare files, then any groups split from it.

    As in `duplicates`, a content leaves the group if it is marked distinct from the keeper or
    from an earlier spare content. Its first file stays listed, so that the decision can be
    undone, and its identical files form a group of their own.
    """
    members_by_hash: defaultdict[str, list[JsonObject]] = defaultdict(list)
    for member in group["members"]:
        members_by_hash[member["sha256"]].append(member)
    protections = _find_protections(policy, members_by_hash)

    original_keeper = group["members"][0]
    keeper = _select_keeper(members_by_hash[original_keeper["sha256"]], protections)
    members = []
    split_groups = []
    grouped_hashes = [keeper["sha256"]]
    for sha256, identical_members in members_by_hash.items():
        if distinct_decision := _find_distinct_decision(policy, sha256, grouped_hashes):
            split_keeper = _select_keeper(identical_members, protections)
            members.append(_attach_decision(split_keeper, distinct_decision))
            if len(identical_members) > 1:
                split_members = [member | {"role": "identical"} for member in identical_members]
                split_group = {"members": split_members, "reason": "the files are identical"}
                split_groups += apply_to_group(policy, split_group)
            continue
        if not any(member["path"] in protections for member in identical_members):
            grouped_hashes.append(sha256)
        for member in identical_members:
            if member is not keeper:
                protection = protections.get(member["path"])
                role = "identical" if member is original_keeper else member["role"]
                decision = protection.decision if protection else None
                members.append(_attach_decision(member | {"role": role}, decision))

    spare_members = [member for member in members if not member["decision"]]
    keeper_decision = _get_keep_decision(keeper, protections)
    members.insert(0, _attach_decision(keeper | {"role": "keep"}, keeper_decision))
    decided_group = {
        "members": members,
        "reason": group["reason"] if keeper is original_keeper else KEPT_FILE_REASON,
        "reviewed": _has_decisions(members),
        "spare": [member["path"] for member in spare_members],
        "freed": sum(member["bytes"] for member in spare_members),
    }
    return [decided_group, *split_groups]


def _find_protections(
    policy: DecisionPolicy, members_by_hash: dict[str, list[JsonObject]]
) -> dict[str, Protection]:
    """Return the protection of each protected member, by its path."""
    protections = {}
    for sha256, members in members_by_hash.items():
        if not any(policy.may_apply(member["path"], sha256) for member in members):
            continue
        paths = [Path(member["path"]) for member in members]
        for member, path in zip(members, paths, strict=True):
            if protection := policy.find_protection(path, sha256, paths):
                protections[member["path"]] = protection
    return protections


def _select_keeper(
    identical_members: list[JsonObject], protections: dict[str, Protection]
) -> JsonObject:
    chosen = (member for member in identical_members if _get_keep_decision(member, protections))
    return next(chosen, identical_members[0])


def _get_keep_decision(member: JsonObject, protections: dict[str, Protection]) -> Decision | None:
    protection = protections.get(member["path"])
    return protection.decision if protection and protection.is_chosen_keeper else None


def _find_distinct_decision(
    policy: DecisionPolicy, sha256: str, other_hashes: list[str]
) -> Decision | None:
    decisions = (policy.find_distinct_decision(sha256, other) for other in other_hashes)
    return next(filter(None, decisions), None)


def _attach_decision(member: JsonObject, decision: Decision | None) -> JsonObject:
    return member | {"decision": {"id": decision.id, "kind": decision.kind} if decision else None}


def _has_decisions(members: list[JsonObject]) -> bool:
    return any(member["decision"] for member in members)
