// The records of a map that also travel on their own: in requests, and in snapshots.
#include "core/map/map_codec.h"
#include "core/map/wire_enum.h"
#include "core/proto/map.pb.h"

namespace cr {
namespace {

void EncodeValues(const LiveSettings& values, pb::TableSpec::LiveSettings& out) {
  if (values.lr) out.set_lr(*values.lr);
  out.set_mode(Raw(values.mode));
  out.set_delay(values.delay);
  if (values.retention.any()) Encode(values.retention, *out.mutable_retention());
}

LiveSettings DecodeValues(const pb::TableSpec::LiveSettings& in) {
  return {in.has_lr() ? std::optional(in.lr()) : std::nullopt, ToEnum<Mode>(in.mode()), in.delay(),
          Decode(in.retention())};
}

}  // namespace

void Encode(const RetentionSpec& retention, pb::Retention& out) {
  out.set_admit_after(retention.admit_after);
  out.set_ttl_us(retention.ttl.count());
  out.set_max_rows(retention.max_rows);
  out.set_sketch_bytes(retention.sketch_bytes);
}

RetentionSpec Decode(const pb::Retention& in) {
  return {in.admit_after(), Duration(in.ttl_us()), in.max_rows(), in.sketch_bytes()};
}

void Encode(const TableSpec& spec, pb::TableSpec& out) {
  out.set_name(spec.name);
  out.set_dim(spec.dim);
  out.set_dense_size(spec.dense_size);
  out.set_updater(spec.updater.name);
  for (const auto& [name, value] : spec.updater.settings) {
    pb::TableSpec::Setting& setting = *out.add_settings();
    setting.set_name(name);
    setting.set_value(value);
  }
  out.set_initializer(Raw(spec.initializer.kind));
  out.set_initializer_a(spec.initializer.a);
  out.set_initializer_b(spec.initializer.b);
  out.set_seed(spec.seed);
  out.set_mode(Raw(spec.mode));
  out.set_delay(spec.delay);
  for (const auto& [name, value] : spec.attributes) {
    pb::TableSpec::Attribute& attribute = *out.add_attributes();
    attribute.set_name(name);
    attribute.set_value(value);
  }
  out.set_admit_after(spec.retention.admit_after);
  out.set_ttl_us(spec.retention.ttl.count());
  out.set_max_rows(spec.retention.max_rows);
  out.set_sketch_bytes(spec.retention.sketch_bytes);
  out.set_last_export(spec.exports.last);
  out.set_tracked_from(spec.exports.tracked_from);
  out.set_staged_by(Raw(spec.staged_by));
  out.set_dtype(Raw(spec.dtype));
  out.set_erasing_round(spec.erasing_round);
  if (spec.given) {
    EncodeValues(spec.given->at_creation, *out.mutable_given()->mutable_at_creation());
    EncodeValues(spec.given->latest, *out.mutable_given()->mutable_latest());
  }
  if (!spec.filters.any()) return;
  pb::TableSpec::Filters& filters = *out.mutable_filters();
  filters.set_keys(spec.filters.keys);
  filters.set_zeros(spec.filters.zeros);
  filters.set_lz4(spec.filters.lz4);
  filters.set_push(Raw(spec.filters.push));
  filters.set_pull(Raw(spec.filters.pull));
  filters.set_push_threshold(spec.filters.push_threshold);
  filters.set_pull_threshold(spec.filters.pull_threshold);
}

Result<TableSpec> Decode(const pb::TableSpec& in) {
  TableSpec spec{
      in.name(),
      in.dim(),
      in.dense_size(),
      {in.updater()},
      {ToEnum<InitializerKind>(in.initializer()), in.initializer_a(), in.initializer_b()},
      in.seed(),
      ToEnum<Mode>(in.mode()),
      in.delay()};
  for (const auto& setting : in.settings()) spec.updater.settings[setting.name()] = setting.value();
  for (const auto& attribute : in.attributes())
    spec.attributes[attribute.name()] = attribute.value();
  const pb::TableSpec::Filters& filters = in.filters();
  spec.filters = {filters.keys(),
                  filters.zeros(),
                  filters.lz4(),
                  ToEnum<Precision>(filters.push()),
                  ToEnum<Precision>(filters.pull()),
                  filters.push_threshold(),
                  filters.pull_threshold()};
  spec.retention = {in.admit_after(), Duration(in.ttl_us()), in.max_rows(), in.sketch_bytes()};
  spec.exports = {in.last_export(), in.tracked_from()};
  spec.staged_by = SessionId{in.staged_by()};
  spec.dtype = ToEnum<Precision>(in.dtype());
  spec.erasing_round = in.erasing_round();
  if (in.has_given()) {
    spec.given = {DecodeValues(in.given().at_creation()), DecodeValues(in.given().latest())};
  }
  CR_RETURN_IF_ERROR(Normalize(spec));
  return spec;
}

void Encode(const InputInfo& input, pb::JobInput& out) {
  out.set_table(Raw(input.table));
  out.set_group(input.group);
  out.set_name(input.name);
  out.set_chunks(input.chunks);
  out.set_next(input.next);
  for (const InputInfo::Lease& lease : input.open) {
    pb::JobInput::Lease& added = *out.add_open();
    added.set_chunk(lease.chunk);
    added.set_worker(Raw(lease.worker));
  }
}

Result<InputInfo> Decode(const pb::JobInput& in) {
  InputInfo input{TableId{in.table()}, in.group(), in.name(), in.chunks(), in.next()};
  bool valid = input.next <= input.chunks;
  for (const pb::JobInput::Lease& lease : in.open()) {
    valid = valid && lease.chunk() < input.next &&
            (input.open.empty() || input.open.back().chunk < lease.chunk());
    input.open.push_back({lease.chunk(), SessionId{lease.worker()}});
  }
  if (!valid) return Fail(Code::kInvalidArgument, "the progress of a job is malformed");
  return input;
}

}  // namespace cr
