# What is installed beside the program and the SDK, and the Debian package of it all. Nothing here
# names the prefix, since `cmake --install --prefix` chooses that after the build.

set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH includes_from_pkgconfig ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name chainring chainring-ps)
  configure_file(${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

install(FILES systemd/chainring-manager.service systemd/chainring-server.service
        DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME chainring.conf)
install(FILES chainring.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/chainring)
install(DIRECTORY monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/chainring)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC
        PATTERN __pycache__ EXCLUDE)

# The program writes the script while it is installed, so that building it is all that is needed.
function(install_completion shell path)
  cmake_path(GET path PARENT_PATH folder)
  install(DIRECTORY DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder})
  install(CODE "
    set(script \"${CMAKE_INSTALL_DATADIR}/${path}\")
    if(NOT IS_ABSOLUTE \"\${script}\")
      string(PREPEND script \"\${CMAKE_INSTALL_PREFIX}/\")
    endif()
    message(STATUS \"Installing: \$ENV{DESTDIR}\${script}\")
    execute_process(COMMAND \"$<TARGET_FILE:chainring>\" --flags-only completion ${shell}
                    OUTPUT_FILE \"\$ENV{DESTDIR}\${script}\" COMMAND_ERROR_IS_FATAL ANY)
    file(CHMOD \"\$ENV{DESTDIR}\${script}\" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${script}\")")
endfunction()
install_completion(bash bash-completion/completions/chainring)
install_completion(zsh zsh/vendor-completions/_chainring)

# Only the package owns a file in /etc: `cmake --install` would overwrite an operator's settings.
install(FILES chainring.toml DESTINATION /etc/chainring COMPONENT debian EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS
    ${PROJECT_BINARY_DIR} chainring Unspecified /
    ${PROJECT_BINARY_DIR} chainring debian /)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The Chainring project" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "replicated parameter server for machine learning")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The chainring program, its systemd units, and the C++ SDK. It starts no service.")
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd-standalone-sysusers | systemd-sysusers | systemd")
# These are loaded at run time, where dpkg-shlibdeps cannot see them.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers, libibverbs1, librdmacm1")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
