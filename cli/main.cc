#include <exception>
#include <new>

#include "cli/commands/commands.h"
#include "cli/commands/launch.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "core/base/log_event.h"
#include "core/base/log_settings.h"
#include "learn/text/text.h"

namespace {

int Complain(const char* cause, int exit_status) {
  cr::cli::Note(cr::ChosenLogFormat() == cr::LogFormat::kJson
                    ? cr::JsonLogLine(cr::LogLevel::kError, cause)
                    : "chainring: " + cr::learn::Printable(cause));
  return exit_status;
}

}  // namespace

int main(int argc, char** argv) {
  cr::cli::PrepareStandardStreams();
  try {
    cr::cli::RunCommandLine(argc, argv);
    return 0;
  } catch (const cr::cli::OutputClosed&) {
    return 0;
  } catch (const cr::cli::CommandFailed& failure) {
    return failure.exit_status;
  } catch (const chainring::InvalidArgument& error) {
    return Complain(error.what(), cr::cli::kExitBadUsage);
  } catch (const std::bad_alloc&) {
    return Complain("out of memory", cr::cli::kExitFailed);
  } catch (const std::exception& error) {
    return Complain(error.what(), cr::cli::kExitFailed);
  }
}
